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

filters: [fold_imports.lua]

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
          - 8_interfaces/03_detect.ipynb
          - 8_interfaces/03b_reproduce.ipynb
          - 8_interfaces/03c_export.ipynb
          - 8_interfaces/03d_course.ipynb
          - 0_basics/02_settings.ipynb
      - section: "API"
        contents: "api/*_*.qmd"
      - section: "Reference"
        contents: "9_reference/*.ipynb"
      - section: "Plumbing"
        contents:
          - 8_interfaces/01_package.ipynb
          - 8_interfaces/02_options.ipynb
          - 0_basics/01_files.ipynb
          - 0_basics/03_assets.ipynb
          - 0_basics/04_diagrams.ipynb
          - 0_basics/05_sliders.ipynb
          - 0_basics/06_tables.ipynb

metadata-files: [nbdev.yml]
