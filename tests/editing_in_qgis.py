"""Run by QGIS's own Python: REVIEW X Y. Adds that point, and saves at each line of its input."""

import sys

from qgis.core import QgsApplication, QgsFeature, QgsGeometry, QgsVectorLayer

review, x, y = sys.argv[1:]
application = QgsApplication([], False)
application.initQgis()
layer = QgsVectorLayer(review + "|layername=points", "points")
point = QgsFeature(layer.fields())
point.setGeometry(QgsGeometry.fromWkt(f"POINT ({x} {y})"))
print(layer.startEditing() and layer.addFeature(point), flush=True)
for _ in sys.stdin:
    print(layer.commitChanges(False), flush=True)
