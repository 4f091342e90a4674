# Runs the demo on Kubeflow in kind. For a release's tag, it then publishes the images.
# This workflow has been linted, and has never run.
name: cluster
on:
  workflow_dispatch:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  kind:
    # The repository's variable LARGE_RUNNER names a machine of the size that .ci/kind needs.
    runs-on: ${{ vars.LARGE_RUNNER }}
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # Kubeflow's pods need more of both than Linux allows by default.
      - run: sudo sysctl fs.inotify.max_user_instances=2280 fs.inotify.max_user_watches=1255360
      - run: .ci/kind

  publish:
    if: github.ref_type == 'tag'
    needs: kind
    runs-on: ${{ vars.LARGE_RUNNER }}
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
      # The images are tagged with the code's version, so any other tag would overwrite a release.
      - run: grep --line-regexp --fixed-strings "__version__ = \"${GITHUB_REF_NAME#v}\"" uavseg/__init__.py
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
        env:
          TOKEN: ${{ github.token }}
      - run: REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" PUSH="docker push" docker/build
