project:
  type: website

format:
  html:
    theme: [cosmo, styles.scss]
    toc: true
    grid:
      body-width: 900px
      margin-width: 200px
    html-math-method: mathml

website:
  search: true
  page-navigation: true
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - index.ipynb
      - tour.ipynb
      - course.ipynb
      - section: "How-tos"
        contents: "9_howto/*.ipynb"
      - section: "1. SAR"
        contents: "1_sar/*.ipynb"
      - section: "2. Hypergraphs"
        contents: "2_hypergraph/*.ipynb"
      - section: "3. MCEM"
        contents: "3_mcem/*.ipynb"
      - section: "4. TLTA"
        contents: "4_tlta/*.ipynb"
      - section: "5. Training"
        contents: "5_training/*.ipynb"
      - section: "6. Detection"
        contents: "6_detection/*.ipynb"
      - section: "7. The papers"
        contents: "7_papers/*.ipynb"
      - section: "Results"
        contents:
          - model_card.ipynb
          - speed.ipynb
      - section: "Command line"
        contents:
          - 8_interfaces/04_cli.ipynb
          - api/cli.qmd
          - auto: "8_interfaces/0[23]*.ipynb"
          - 0_basics/02_settings.ipynb
      - section: "API"
        contents:
          - auto: "api/[0-9]*.qmd"
      - section: "Reference"
        contents: "9_reference/*.ipynb"
      - section: "Plumbing"
        contents:
          - 8_interfaces/01_package.ipynb
          - auto: "0_basics/0[!2]*.ipynb"

metadata-files: [nbdev.yml]
