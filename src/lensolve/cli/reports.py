"""The page of pictures that `--report` draws."""

from pathlib import Path
from typing import Any

from ..io.dataset import Dataset, Restoration
from ..io.staging import staged
lazy from ..io.picture import title_of
lazy from ..plots import report

PICTURES = (".png", ".pdf", ".svg")
_SIGNATURE = {"Title": "lensolve report"}


def check_picture_name(path: Path) -> None:
    if path.suffix.lower() not in PICTURES:
        raise ValueError(f"{path}: a report is drawn as {', '.join(PICTURES)}")


def check_not_data(path: Path, option: str = "--report") -> None:
    """In ``--report *.png`` the shell makes the first input the name of the report."""
    if not (path.is_file() and path.suffix.lower() == ".png"):
        return
    if title_of(path) != _SIGNATURE["Title"]:
        advice = "if it is an input, put --report after the inputs, and otherwise "
        raise FileExistsError(
            f"{option} would replace {path}, which is not a report; "
            f"{advice * (option == '--report')}choose another name"
        )


def save_report(
    result: Restoration, path: Path, source: Dataset | None, overwrite: bool, with_std: bool = True
) -> None:
    with staged([path], overwrite) as scratch:
        save_figure(report(result, source, with_std), scratch / path.name)


def save_figure(figure: Any, path: Path) -> None:
    figure.savefig(path, dpi=110, metadata=_SIGNATURE)
