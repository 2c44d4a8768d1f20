"""Runs as earlier commits saved them, in an archive for each. Never write one anew.

An archive holds the runs' folders and data, in `commands.json` the command line of that commit for each, and
in `answers.json` what its code gave for the functions of `answers.py`.
`format-2-dcb7705` has every recipe, and `-clones` more of `bc` and `refine`.
Event files, pictures and the largest `best.pt` are left out.
"""

import json
from pathlib import Path
from zipfile import ZipFile

ARCHIVES = {file.stem: ZipFile(file) for file in sorted(Path(__file__).parent.glob("format-*.zip"))}
COMMANDS, ANSWERS = (
    {name: json.loads(archive.read(file)) for name, archive in ARCHIVES.items()}
    for file in ("commands.json", "answers.json")
)
