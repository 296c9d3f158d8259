# The dependencies are those of pyproject.toml.
name: galviz
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  - pip:
      - --editable .[notebook]
