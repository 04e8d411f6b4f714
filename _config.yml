title: Optimizers you can trust
author: the optim_ref maintainers
copyright: "2027"

# https://github.com/OWNER/NAME, for the Colab, Binder and source buttons.
# In GitHub Actions it defaults to the repository that is being built
repository:
  url: ""

# The site's public URL, from which pip and downloaded notebooks get the wheel.
# It defaults to the repository's GitHub Pages URL
html:
  baseurl: ""

only_build_toc_files: true
exclude_patterns: [".*", _build, build, node_modules, "**.ipynb_checkpoints"]

# The site shows the committed outputs; nbval checks that the code reproduces them
execute:
  execute_notebooks: "off"

parse:
  myst_enable_extensions: [colon_fence, dollarmath]

bibtex_bibfiles: [optim_ref/references.bib]

latex:
  use_jupyterbook_latex: false

sphinx:
  extra_extensions: [sphinx.ext.autodoc, sphinx.ext.napoleon]
  local_extensions:
    book.extension: .
  config:
    html_math_renderer: katex
    html_static_path: [book/static]
    html_css_files: [book.css, listing.css, pdf.css]
    html_js_files: [book.js, [overflow.js, {type: module}]]
    html_favicon: book/static/icon.svg
    html_theme_options:
      navbar_persistent: []
      pygments_light_style: github-light-high-contrast
      pygments_dark_style: github-dark-high-contrast
      use_fullscreen_button: false
      home_page_in_toc: false
      navigation_with_keys: false
      show_navbar_depth: 0
    default_role: code
    autodoc_typehints: none
    autodoc_member_order: bysource
    autodoc_inherit_docstrings: false
    napoleon_numpy_docstring: false
    napoleon_attr_annotations: false # --nitpick cannot resolve the types of other packages
    napoleon_use_ivar: true
    toc_object_entries: false
    myst_heading_anchors: 3
    nb_render_markdown_format: myst
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
    bibtex_default_style: book
