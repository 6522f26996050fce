"""Parsing and matching of step keys: `ID`, `ID:item` or `ID:item#part`."""


class StepKey(str):
    """A step key with accessors for its components. It is stored and serialised as a plain string.

    A tree check's key has its purpose in place of the ID, and its name in place of the item.
    """

    __slots__ = ()

    @property
    def step_id(self) -> str:
        return self.partition(":")[0]

    @property
    def item(self) -> str:
        """The text after the ID, including any `#part`. Empty for a step without items."""
        return self.partition(":")[2]

    def matches_selector(self, selector: str) -> bool:
        """Match a `--step` value: an ID selects all its items, and an item all its parts."""
        item_key, _, part_number = self.rpartition("#")
        without_part = item_key if item_key and part_number.isdecimal() else self
        return selector.strip().replace(":./", ":", 1) in (self, self.step_id, without_part)
