name: Prepare
description: Pins the Rust toolchain, and lets the tests make user namespaces

runs:
  using: composite
  steps:
    - shell: bash
      run: |
        rustup toolchain install 1.95.0 --profile minimal --component clippy,rustfmt
        rustup default 1.95.0
        sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
