import pytest

from crew.errors import CrewError
from crew.plan.briefs import KINDS, read_template


def test_unknown_kind_error_lists_valid_kinds():
    with pytest.raises(CrewError, match=", ".join(KINDS)):
        read_template("../__init__")
