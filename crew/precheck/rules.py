"""Classifies a prompt by whether it requests work that can be delegated."""

import re
import unicodedata
from enum import StrEnum

from crew.precheck.languages import ENGLISH, JAPANESE, Language
from crew.precheck.options import Options


class Intake(StrEnum):
    BULK = "bulk work"
    RESEARCH = "research"
    COMMAND = "a slash command"
    SHORT = "too short"
    REFUSED = "delegation refused"
    OTHER = "other work"

    @property
    def advises(self) -> bool:
        return self in (Intake.BULK, Intake.RESEARCH)


def classify_prompt(prompt: str, options: Options) -> Intake:
    text = unicodedata.normalize("NFKC", prompt.strip()[: options.scan_chars]).lower()
    if re.match(r"/[\w:-]+(?:\s|$)", text):  # a path has a second slash
        return Intake.COMMAND
    # Drop fenced code and logs, which are not part of the request.
    text = " ".join(text.split("```")[::2]).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    has_kana = any("ぁ" <= char <= "ヶ" for char in text)
    if len(text) < (options.cjk_min_prompt_chars if has_kana else options.min_prompt_chars):
        return Intake.SHORT
    # An English prompt can contain kana, so try both languages.
    for language in (JAPANESE, ENGLISH) if has_kana else (ENGLISH,):
        if (intake := _classify_text(language, text)) is not Intake.OTHER:
            return intake
    return Intake.OTHER


def _classify_text(language: Language, text: str) -> Intake:
    if re.search(language.opt_out, text):
        return Intake.REFUSED
    clauses = [
        clause.strip()
        for sentence in re.split(r"[.?!]\s+|[。\n]", text)
        if not re.search(language.question, sentence.strip())
        for clause in re.split(language.clause_end, sentence)
        if not re.search(language.negation, clause)
    ]
    request_text = " ".join(clauses)
    has_work = any(re.search(language.work, clause) for clause in clauses)
    if has_work and re.search(language.scale, request_text):
        return Intake.BULK
    return Intake.RESEARCH if re.search(language.research, request_text) else Intake.OTHER
