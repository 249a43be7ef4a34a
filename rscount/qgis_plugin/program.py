"""Running the rscount program, with its progress and a way to cancel."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from processing.core.ProcessingConfig import ProcessingConfig
from qgis.core import QgsProcessingException

SETTING = "RSCOUNT_PROGRAM"
_QGIS_OWN = re.compile(r"PYTHONHOME|PYTHONPATH|PROJ_.*|GDAL_DATA|GDAL_DRIVER_PATH")
_BAR = re.compile(r"(\w[\w ]*): +(\d+)%\|")


def default_program() -> str:
    return str(json.loads(Path(__file__).with_name("program.json").read_text()))


def run(arguments: list[str], feedback: Any, reword: Callable[[str], str]) -> dict[str, Any]:
    """The command's JSON result. Each of its messages is shown as `reword` gives it."""
    program = ProcessingConfig.getSetting(SETTING) or default_program()
    environment = {k: v for k, v in os.environ.items() if not _QGIS_OWN.fullmatch(k)}
    environment.update(RSCOUNT_PROGRESS="1", PYTHONIOENCODING="utf-8")
    messages: list[str] = []
    with tempfile.TemporaryFile() as result:
        try:
            process = subprocess.Popen(
                [program, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=result,
                stderr=subprocess.PIPE,
                env=environment,
                encoding="utf-8",
                errors="replace",
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        except OSError as error:
            raise QgsProcessingException(
                f"Cannot start {program}: {error.strerror}. Say where rscount is in Settings > "
                "Options > Processing > Providers > rscount."
            ) from error
        with process:
            lines = map(reword, process.stderr or ())
            relay = threading.Thread(target=_relay, args=(lines, feedback, messages))
            relay.start()
            while relay.is_alive() and not feedback.isCanceled():
                relay.join(0.1)
            if feedback.isCanceled():  # Outputs are safe against any sudden end.
                process.send_signal(signal.SIGTERM if os.name == "nt" else signal.SIGINT)
                relay.join()
        if process.returncode:
            why = messages[-1] if messages else f"rscount ended with status {process.returncode}."
            raise QgsProcessingException("Cancelled." if feedback.isCanceled() else why)
        result.seek(0)
        return dict(json.load(result))


def _relay(lines: Iterable[str], feedback: Any, messages: list[str]) -> None:
    for line in filter(None, map(str.strip, lines)):
        if bar := _BAR.match(line):
            feedback.setProgress(int(bar[2]))
        else:
            messages.append(line)
            feedback.pushInfo(line)
