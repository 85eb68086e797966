"""What a file's name says of it."""

from pathlib import Path

READABLE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .tif .tiff .bmp .gif .webp .avif .heic .heif .hif .ppm .pgm .pnm".split()  # noqa: SIM905
)
RAW_SUFFIXES = frozenset(
    ".3fr .ari .arq .arw .bay .cr2 .cr3 .crw .dcr .dng .erf .fff .gpr .iiq .k25 .kdc .mdc .mef .mos .mrw "  # noqa: SIM905
    ".nef .nrw .orf .ori .pef .raf .raw .rw2 .rwl .sr2 .srf .srw .x3f".split()
)
# The others cannot be read, but are listed so that they are reported and not passed over.
SUFFIXES = READABLE_SUFFIXES | RAW_SUFFIXES | {".jxl", ".jp2"}
# Folders that a photo app keeps for itself, and that a Mac shows as one file.
BUNDLES = (
    *(".photoslibrary", ".photolibrary", ".migratedphotolibrary", "iphoto library", "photo booth library"),
    *(".aplibrary", ".migratedaplibrary", ".apvault", ".imovielibrary", ".fcpbundle"),
    *(".lrdata", ".lrlibrary", ".lrcat-data", ".cocatalog"),
)


def is_bundle(name: str) -> bool:
    return name.lower().endswith(BUNDLES)


def bundle_around(real: Path) -> Path | None:
    return next((folder for folder in (real, *real.parents) if is_bundle(folder.name)), None)
