"""The plugin, its provider and its one setting."""

from __future__ import annotations

from processing.core.ProcessingConfig import ProcessingConfig, Setting
from qgis.core import QgsApplication, QgsProcessingProvider

from .algorithms import Compare, Count, Estimate, Review, Summarize, Train
from .program import SETTING, default_program


class Provider(QgsProcessingProvider):
    def id(self) -> str:
        return "rscount"

    def name(self) -> str:
        return "rscount"

    def load(self) -> bool:
        ProcessingConfig.settingIcons[self.name()] = self.icon()
        where = Setting(
            self.name(), SETTING, "The rscount program", default_program(), Setting.FILE
        )
        where.validator = lambda value: None  # A bare name is looked for on the PATH.
        ProcessingConfig.addSetting(where)
        ProcessingConfig.readSettings()
        self.refreshAlgorithms()
        return True

    def unload(self) -> None:
        ProcessingConfig.removeSetting(SETTING)

    def loadAlgorithms(self) -> None:
        for algorithm in (Count, Summarize, Compare, Review, Estimate, Train):
            self.addAlgorithm(algorithm())


class Plugin:
    def initProcessing(self) -> None:
        self._provider = Provider()
        QgsApplication.processingRegistry().addProvider(self._provider)

    def initGui(self) -> None:
        self.initProcessing()

    def unload(self) -> None:
        QgsApplication.processingRegistry().removeProvider(self._provider)
