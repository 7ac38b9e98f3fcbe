"""ND's dimensions, and how people type them."""

DIMENSIONS = ("DP", "MP", "PP", "CP", "EP", "MB", "MBS", "OP", "VPP")


def dimension_name(typed: str) -> str:
    name = typed.strip().upper()
    return "MP" if name == "TP" else name
