"""Types whose range is checked as they are decoded, since a stored file may have been edited."""

from typing import Annotated

from msgspec import Meta

from proflaunch.limits import LARGEST_NUMBER, MOST_RANKS

LARGEST_SUM = 1e40
Ms = Annotated[float, Meta(ge=0, le=LARGEST_NUMBER)]
SignedMs = Annotated[float, Meta(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)]
Sum = Annotated[float, Meta(ge=-LARGEST_SUM, le=LARGEST_SUM)]
Count = Annotated[int, Meta(ge=0, le=LARGEST_NUMBER)]
Rank = Annotated[int, Meta(ge=0, le=MOST_RANKS)]
Ranks = Annotated[list[Rank], Meta(min_length=1)]
