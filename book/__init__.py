"""The site's Markdown pages, and the Sphinx extension and scripts that build it."""
