"""The rule classifier and its `.rules` data files."""
