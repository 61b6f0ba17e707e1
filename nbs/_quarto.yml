project:
  type: website

format:
  html:
    theme: cosmo
    css: styles.css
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
      - section: "Reference"
        contents:
          - model_card.ipynb
          - speed.ipynb
          - 8_interfaces/01_package.ipynb
          - 8_interfaces/04_cli.ipynb
          - 0_basics/02_settings.ipynb
          - 0_basics/01_files.ipynb

metadata-files: [nbdev.yml]
