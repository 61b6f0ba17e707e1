"""Audit the papers' data sets that are under the data folder, for the chapter on leaks."""

from sar_topo.papers.audit import audit
from sar_topo.settings import get_settings
from sar_topo.shipped import ASSETS
from sar_topo.training.runs import read_json, write_json

path = ASSETS / "records" / "audit.json"
present = [n for n in ("ssdd", "hrsid-sample", "hrsid") if (get_settings().data / n).is_dir()]
write_json(path, (read_json(path) if path.exists() else {}) | {n: audit(n) for n in present})
