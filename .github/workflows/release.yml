name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      UV_TORCH_BACKEND: cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: scripts/release
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist

  oldest-linux:
    needs: build
    runs-on: ubuntu-24.04
    container: almalinux:8
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - name: Install the wheel on glibc 2.28
        run: |
          dnf install --assumeyes python3.11-pip
          python3.11 -m pip install ./*.whl
          python3.11 -m tensorkiln --version

  draft:
    if: github.ref_type == 'tag'
    needs: oldest-linux
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - name: Draft a release with the changelog's first section
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          awk '/^## / { sections++; next } sections == 1' CHANGELOG.md > notes.md
          gh release create "$GITHUB_REF_NAME" --draft --notes-file notes.md dist/*
