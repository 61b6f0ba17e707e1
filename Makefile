# Every target installs what it needs into .venv. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
INSTALL := "$(BIN)/python" -m pip install --quiet --disable-pip-version-check -c constraints.txt
export PATH := $(BIN):$(PATH)

# Tests and notebooks run side by side, on a thread each, and never on the reader's own data.
SMOKE := env SAR_TOPO_PROFILE=smoke SAR_TOPO_DEVICE=cpu OMP_NUM_THREADS=1
EXPORT := nbdev-export && \
	ruff check --quiet --fix-only --unsafe-fixes --select I,RUF022,TID252 sar_topo && \
	ruff format --quiet sar_topo && \
	python "$(CURDIR)/.ci/readme.py"

.PHONY: demo test test-site test-package lint fresh lab docs dist export outputs bench

demo: .venv/base.stamp  ## find ships in simulated chips
	@"$(BIN)/sar-topo" demo
	@echo "To get that command, run: source .venv/bin/activate. For the course, run: make lab"

test: lint fresh  ## lint, types, a fresh export, every notebook and the tests
	$(SMOKE) nbdev-test
	$(SMOKE) pytest --quiet --numprocesses auto --maxprocesses 4

test-site: docs  ## check the site's links, and read every page in Chromium
	"$(BIN)/pytest" --quiet -m release tests/release/test_site.py

test-package: .venv/dev.stamp  ## install the wheel and the last commit in an empty environment
	"$(BIN)/pytest" --quiet -m "release and not slow" tests/release/test_package.py

dist: .venv/dev.stamp  ## build the wheel and the sdist in dist/
	"$(BIN)/python" -m build

lint: .venv/dev.stamp
	"$(BIN)/ruff" check . .ci
	"$(BIN)/ruff" format --check . .ci
	"$(BIN)/mypy"

fresh: .venv/dev.stamp  ## fail unless sar_topo/ and README.md are exactly what the notebooks export
	@copy=$$(mktemp -d) && trap 'rm -rf "$$copy"' EXIT && cp -R nbs pyproject.toml README.md "$$copy" && \
	(cd "$$copy" && $(EXPORT)) && \
	diff -ru -x __pycache__ -x assets -x py.typed sar_topo "$$copy/sar_topo" && \
	diff -u README.md "$$copy/README.md" || \
	{ echo "The export is stale: run 'make export', and delete any module with no notebook."; exit 1; }

lab: .venv/course.stamp  ## open the course in JupyterLab
	"$(BIN)/jupyter" lab nbs/tour.ipynb --ServerApp.root_dir=. --allow-root

export: .venv/dev.stamp  ## write sar_topo/ and README.md from the notebooks
	"$(BIN)/ruff" format --quiet nbs
	$(EXPORT)

outputs: export  ## run the notebooks on simulated chips, and save what they show
	$(SMOKE) nbdev-test --save
	"$(BIN)/python" .ci/shrink_pictures.py nbs/*.ipynb nbs/*/*.ipynb
	"$(BIN)/nbdev-clean"

bench: .venv/bench.stamp  ## write sar_topo/assets/timings/; wants SSDD and an idle Linux machine
	OMP_NUM_THREADS=1 "$(BIN)/python" benchmarks/time_to_accuracy.py
	set -e; for name in inference scenes waits outputs mcem hypergraph; do \
		"$(BIN)/python" benchmarks/$$name.py; done
	"$(BIN)/python" benchmarks/tlta.py --data ssdd
	"$(BIN)/python" benchmarks/waits.py --notebooks

# Quarto is the one on PATH, else conda-forge's if micromamba is there, else its pip installer's.
docs: .venv/dev.stamp  ## build the site in docs/
	"$(BIN)/python" .ci/reference.py
	@if command -v quarto >/dev/null; then run=; \
	elif command -v micromamba >/dev/null; then \
		[ -x .venv/quarto/bin/quarto ] || \
			micromamba create --quiet --yes -p ./.venv/quarto -c conda-forge quarto=1.9.38 || exit; \
		run="micromamba run -p ./.venv/quarto"; \
	else run= && $(INSTALL) quarto-cli || exit; fi; \
	$$run "$(BIN)/nbdev-docs"
	"$(BIN)/python" .ci/offline.py
	@echo "To read it, with search: $(PYTHON) -m http.server --bind 127.0.0.1 --directory docs"

.venv/base.stamp: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Needs Python 3.11 or later: make PYTHON=python3.11 ...")'
	@echo "Installing into .venv. The first time takes a few minutes."
	@$(PYTHON) -m venv .venv
	@$(INSTALL) --editable .
	@touch $@

.venv/course.stamp .venv/dev.stamp .venv/bench.stamp: .venv/%.stamp: .venv/base.stamp
	@echo "Installing the $* extras."
	@$(INSTALL) --editable ".[$*]"
	@touch $@
