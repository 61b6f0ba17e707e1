# A tag such as v0.1.0 makes a GitHub release with the wheel and the sdist.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  release:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Make room for two environments with PyTorch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: make test test-package dist
      - name: Check that the tag is the package's version
        run: test -f "dist/sar_topo-${GITHUB_REF_NAME#v}.tar.gz"
      - run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes-file CHANGELOG.md
        env:
          GH_TOKEN: ${{ github.token }}
