"""The keywords of a photo library: read from a photo and its sidecars, and written to the sidecars."""

from carving.data.keywords.lists import KeywordPath
from carving.data.keywords.reading import Keywords, keywords_of, metadata_stamp
from carving.data.keywords.writing import TakenBack, add_keywords, remove_keywords, remove_some_keywords
from carving.data.sidecars import SidecarName

__all__ = [
    "KeywordPath",
    "Keywords",
    "SidecarName",
    "TakenBack",
    "add_keywords",
    "keywords_of",
    "metadata_stamp",
    "remove_keywords",
    "remove_some_keywords",
]
