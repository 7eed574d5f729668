# In a checkout: micromamba create -f environment.yml
# conda-forge supplies Python. The libraries are those of pyproject.toml, with every extra.
name: shoalkit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      - .[all]
