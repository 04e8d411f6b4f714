name: Test and publish

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

# A run on main finishes before the next starts, so an older site never replaces a newer one
concurrency:
  group: publish-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-latest
    container: python:3.15 # Debian's Chromium is a package, where Ubuntu's is a snap
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - name: Install the CPU build of torch
        run: |
          python3 -m venv .venv
          .venv/bin/pip install "$(grep ^torch== requirements.txt)" --index-url https://download.pytorch.org/whl/cpu
      - run: .ci/run
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html

  deploy:
    if: github.ref == 'refs/heads/main'
    needs: test
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5

  # Colab opens notebooks only from a branch. They install the wheel of the deployed site
  colab:
    needs: deploy
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: github-pages
          path: ${{ runner.temp }}
      - name: Push the site to gh-pages
        env:
          TOKEN: ${{ github.token }}
        run: |
          tar --extract --file "$RUNNER_TEMP/artifact.tar"
          touch .nojekyll
          git init --quiet --initial-branch gh-pages
          git add --all
          git -c user.name=github-actions -c user.email=github-actions@users.noreply.github.com \
            commit --quiet --message "Publish $GITHUB_SHA"
          git push --force "https://x-access-token:$TOKEN@github.com/$GITHUB_REPOSITORY" gh-pages
