"""Per-language regular expressions that the hook matches against lower-case text."""

from typing import NamedTuple


class Language(NamedTuple):
    work: str  # a task type that a small model can do and a program can check
    scale: str  # many files or items
    research: str  # an explicit request for research with sources
    question: str  # a sentence that asks for an explanation
    negation: str  # a clause that negates its task
    opt_out: str  # the user declines delegation
    clause_end: str


_LARGE_COUNT = r"(?<![\w.#-])(?:[1-9][\d,]*\d|[5-9]|\d+k)"  # five or more
_ITEMS = (
    r"(?:file|module|class|function|method|component|endpoint|handler|package|service|script|page|doc"
    r"|document|pdf|invoice|receipt|contract|report|paper|article|post|transcript|email|ticket|review"
    r"|record|log|test|spec|model|controller|view|template|route|config|schema|notebook|chapter|resume"
    r"|fixture|readme|csv|helper|source)"
)
_FILLER_WORDS = r"(?:(?!(?:in|of|to|for|from|that|this|and|with)\b)\S+ ){0,3}"

ENGLISH = Language(
    work=(
        r"\b(?:refactor|renam|migrat|convert|translat|locali[sz]|extract|summari[sz]|classif|categori[sz]"
        r"|annotat|rewrit|reformat|replac|moderni[sz]|normali[sz]|standardi[sz]|proofread|backfill)"
        r"(?:e|y|ing|ying)?\b"
        r"|(?:^|\b(?:please|to|you|and|then) )(?:port|document|tag|label|update|switch|change|swap|pull)\b"
        r"|\b(?:add|writ|generat|creat|produc|draft|insert|need|want)(?:e|ing)?\b.{0,40}"
        r"\b(?:tests?|specs?|docstrings?|jsdoc|javadoc|comments?|hints|annotations|types|headers?|docs"
        r"|documentation|readmes?|summary|summaries|descriptions?|stubs?|fixtures|translations?)\b"
    ),
    scale=(
        rf"(?:\b(?:all|dozens|hundreds|thousands|many|bunch|folder of|directory of)|{_LARGE_COUNT}\+?)"
        rf" (?:of )?{_FILLER_WORDS}{_ITEMS}e?s\b(?! (?:still )?(?:pass|fail|are green))"
        rf"|\b(?:every|each) (?:one )?(?:of )?{_FILLER_WORDS}{_ITEMS}(?:e?s)?\b"
        r"|\b(?:across|throughout|whole|entire) (?:\S+ ){0,2}"
        r"(?:code ?base|repo|repository|monorepo|project)\b"
        r"|\b(?:repo|project|codebase)[- ]wide\b|\bin bulk\b|\bbulk[- ](?:re|con|trans|ex)|\*\*/\*"
    ),
    research=(
        r"\b(?:write|prepare|compile|produce|draft|do|put together|need|want|give me)\b.{0,30}"
        r"\b(?:research (?:brief|report|summary|memo)|literature (?:review|survey)|sourced \w+)"
        r"|\b(?:research|survey|search the web)\b.{0,200}\b(?:sources|citations|references|cite|brief)\b"
    ),
    question=r"^(?:why|what|which|where|when|who|how|is|are|does|did|should|explain|i (?:just|already))\b",
    negation=r"\b(?:don'?t|do not|never|no need|not going to|won'?t|shouldn'?t|stop|avoid|revert|undo)\b",
    opt_out=r"\b(?:don'?t|do not|no|without) (?:delegat|us(?:e|ing) (?:the )?(?:local)?crew)|\bit yourself\b",
    clause_end=r"[;,] | but | without | instead of ",
)

_JAPANESE_ITEMS = (
    "(?:ファイル|モジュール|クラス|関数|メソッド|コンポーネント|エンドポイント|ページ|ドキュメント|文書|記事"
    "|請求書|領収書|契約書|議事録|論文|メール|レビュー|ログ|テスト|スクリプト|ソース|コード|画面|pdf|csv|api)"
)

JAPANESE = Language(
    work=(
        "リファクタ|リネーム|置換|置き換え|書き換え|書き直|移行|移植|変換|翻訳|英訳|和訳|抽出|抜き出|要約|分類"
        "|統一|整形|校正"
        "|(?:テスト|docstring|jsdoc|コメント|型ヒント|型注釈|型定義|ドキュメント|ヘッダ|readme)"
        ".{0,15}(?:書|追加|作|生成|付|つけ|足)"
    ),
    scale=(
        f"(?:全|すべて|各|大量|多数|たくさん).{{0,15}}{_JAPANESE_ITEMS}"
        f"|{_JAPANESE_ITEMS}.{{0,4}}(?:全部|全て|すべて|それぞれ|ごと)"
        r"|(?<![\d.])(?:[1-9][\d,]*\d|[5-9]|数?[十百千万]) ?"
        "(?:個|件|本|枚|通|箇所|ファイル|モジュール|ページ)"
        "|(?:リポジトリ|プロジェクト|コードベース)全体|一括"
    ),
    research=(
        "(?:調査|リサーチ)(?:レポート|報告|ブリーフ).{0,10}(?:書|作|まとめ|お願い)"
        "|(?:出典|参考文献|情報源|引用元).{0,30}(?:まとめ|調べ|調査|レポート)"
        "|(?:調査|リサーチ|調べ).{0,40}(?:出典|参考文献|レポート)"
    ),
    question="なぜ|どうして|とは|べき|教えて|説明して|でしょうか|しました|済み",
    negation="ないで|なくて(?:いい|よい|良い|大丈夫)|不要|必要は?(?:ない|ありません)|やめ|禁止|元に戻",
    opt_out="(?:委譲|委任)(?:せず|しない|は不要)|任せず|crew ?[をは]使わ|自分で(?:やって|書いて)",
    clause_end="、|(?<=せずに)|(?<=ないで)",
)
