# On a tag, publish ghcr.io/OWNER/REPOSITORY:TAG-FLAVOUR, and move :cuda and :cpu to it.
name: images
on:
  push:
    tags: ["**"]
permissions:
  contents: read
  packages: write
jobs:
  publish:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        flavour: [cuda, cpu]
    env:
      FLAVOUR: ${{ matrix.flavour }}
    steps:
      # A runner promises 14 GB, and the stages of the CUDA image take more.
      - name: Free disk space
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache
      - uses: actions/checkout@v4
      # A registry takes no capital in a name, and no slash or plus sign in a tag.
      - name: Name the image
        run: |
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_ENV"
          echo "VERSION=${GITHUB_REF_NAME//[^A-Za-z0-9_.-]/-}" >> "$GITHUB_ENV"
      - name: Build
        run: >-
          docker build --build-arg "FLAVOUR=$FLAVOUR"
          --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          -t "$IMAGE:$VERSION-$FLAVOUR" -t "$IMAGE:$FLAVOUR" .
      - name: Check that ranks start in it
        run: docker run --rm --network=none "$IMAGE:$FLAVOUR" distlab doctor
      - name: Publish
        env:
          TOKEN: ${{ secrets.GITHUB_TOKEN }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          docker push --all-tags "$IMAGE"
