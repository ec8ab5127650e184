name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      PALISADE_TOOLS: /var/tmp/palisade-tools
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
      - run: scripts/setup
      - name: Build twice, and compare
        run: packaging/reproduce target/made
      - name: Check that the tag names this version
        run: test "$(target/made/bin/palisade --version)" = "palisade ${GITHUB_REF_NAME#v}"
      - name: Install each kind of package, and run the demo from it
        run: PALISADE_BIN=target/made/bin "$PALISADE_TOOLS/venv/bin/pytest" tests/packaging
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: target/made/release
          if-no-files-found: error

  # Apart, so that no dependency's build script runs on the machine that has the key.
  draft:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    environment: release
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: release
          path: release
      - name: Sign the checksums
        env:
          SIGNING_KEY: ${{ secrets.RELEASE_SIGNING_KEY }}
        run: |
          (umask 077 && printenv SIGNING_KEY >"$RUNNER_TEMP/key")
          packaging/sign "$RUNNER_TEMP/key" release
          rm "$RUNNER_TEMP/key"
      - name: Install with the key that users are given
        env:
          PUBLIC_KEY: ${{ vars.RELEASE_PUBLIC_KEY }}
        run: |
          printenv PUBLIC_KEY >"$RUNNER_TEMP/key.pub"
          sh packaging/install.sh --from release --key "$RUNNER_TEMP/key.pub" --prefix "$RUNNER_TEMP/trial"
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes release/*
