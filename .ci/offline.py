"""Take remote scripts out of the built site.

Quarto adds jQuery and RequireJS to any page that has an HTML output, in case it is a widget. Ours
are plain tables.
"""

import re
from pathlib import Path

REMOTE = re.compile(rb"<script (src=\"https://[^>]*>|[^>]*>define\('jquery'.*?)</script>")

for page in Path("docs").rglob("*.html"):
    page.write_bytes(REMOTE.sub(b"", page.read_bytes()))
