"""Files that configure test runners, linters and type checkers, and so decide what a check verifies."""

import re
from fnmatch import translate

_PATTERNS = """
pytest.ini .pytest.ini pytest.toml .pytest.toml conftest.py tox.ini tox.toml noxfile.py setup.cfg
pyproject.toml .coveragerc sitecustomize.* usercustomize.* *.pth pytest.py unittest.py ruff.toml .ruff.toml
mypy.ini .mypy.ini pyrightconfig.json ty.toml .flake8 pylintrc* .pylintrc* .isort.cfg .bandit package.json
.npmrc .yarnrc* pnpm-workspace.yaml tsconfig*.json jsconfig*.json deno.json* bunfig.toml jest.config.*
jest.setup.* setuptests.* vitest.config.* vitest.*.config.* vitest.workspace.* vitest.setup.* vite.config.*
.mocharc* karma.conf.* playwright.config.* cypress.config.* .nycrc* .c8rc* babel.config.* .babelrc* .swcrc
eslint.config.* .eslintrc* .eslintignore .oxlintrc* biome.json* prettier.config.* .prettierrc*
.prettierignore stylelint.config.* .stylelintrc* .markdownlint* .yamllint* .shellcheckrc
.pre-commit-config.yaml go.mod go.work .golangci.* staticcheck.conf cargo.toml clippy.toml .clippy.toml
rustfmt.toml .rustfmt.toml nextest.toml pom.xml build.gradle* settings.gradle* gradle.properties
junit-platform.properties checkstyle*.xml .rspec .rubocop*.yml rakefile phpunit.xml* phpstan.neon*
.clang-tidy .clang-format *.runsettings makefile gnumakefile justfile taskfile.y*ml .gitignore .ignore
"""
_FILE_NAME = re.compile("|".join(map(translate, _PATTERNS.split())), re.IGNORECASE)
_DIRECTORIES = {".cargo", ".mvn", "sitecustomize", "usercustomize"}


def is_runner_configuration(path: str) -> bool:
    *directories, name = path.split("/")
    return bool(_FILE_NAME.match(name)) or not _DIRECTORIES.isdisjoint(directories)
