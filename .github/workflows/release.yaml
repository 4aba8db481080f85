name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  checks:
    uses: ./.github/workflows/checks.yaml

  release:
    needs: checks
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
      # Signatures name this workflow, so there is no key to keep.
      id-token: write
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: sigstore/cosign-installer@v4.0.0
      - name: Install the tools
        run: |
          rustup toolchain install 1.100 --profile minimal --target aarch64-unknown-linux-gnu
          rustup default 1.100
          sudo deploy/install-tools
      - name: Name the release
        run: |
          version=$(cargo pkgid --package evictguard | sed 's/.*[#@]//')
          [[ $GITHUB_REF_NAME == "v$version" ]] || { echo "the tag must be v$version, as in Cargo.toml" >&2; exit 1; }
          { echo "VERSION=$version"; echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}"; } >>"$GITHUB_ENV"
      - name: Build and check everything
        run: |
          deploy/release "$IMAGE"
          deploy/check-release
      - name: Publish and sign the image and the chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          skopeo copy --all --digestfile "$RUNNER_TEMP/digest" \
            "oci-archive:target/dist/evictguard-$VERSION-image.tar" "docker://$IMAGE:$VERSION"
          cosign sign --yes --recursive "$IMAGE@$(<"$RUNNER_TEMP/digest")"
          chart=$(helm push "target/dist/evictguard-$VERSION.tgz" "oci://$IMAGE/charts" 2>&1 | grep -o 'sha256:[0-9a-f]*')
          cosign sign --yes "$IMAGE/charts/evictguard@$chart"
      - name: Sign and publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          cosign sign-blob --yes --bundle target/dist/SHA256SUMS.sigstore.json target/dist/SHA256SUMS
          awk '/^## / { sections++; next } sections == 1' CHANGELOG.md >"$RUNNER_TEMP/notes.md"
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file "$RUNNER_TEMP/notes.md" target/dist/*
