"""A QGIS Processing provider. It imports only QGIS and the standard library, and runs rscount."""


def classFactory(iface: object) -> object:
    from .provider import Plugin

    return Plugin()
