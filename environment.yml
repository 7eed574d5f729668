# micromamba create -f environment.yml, then: pip install --no-deps .
# The same libraries and bounds as pyproject.toml, with its netcdf and http extras.
name: shoalkit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - pip
  - aiohttp
  - backports.zstd>=1.0
  - bokeh>=3.1
  - cloudpickle>=3
  - cryptography>=42
  - dask-core>=2025.11
  - dask-jobqueue>=0.9
  - distributed>=2025.11
  - filelock>=3.30
  - fsspec>=2026.1
  - jinja2>=3.1
  - matplotlib-base>=3.9
  - netcdf4>=1.7
  - h5py>=3.11
  - numba>=0.61.2
  - numpy>=2.2
  - pandas>=2.2
  - psutil>=5.9
  - pyarrow>=17
  - python-isal>=1.7
  - pyyaml>=6
  - rich>=13
  - scikit-learn>=1.7
  - scipy>=1.14.1
  - threadpoolctl>=3.5
  - typer>=0.19
  - xarray>=2026.1
  - zarr>=3.1.5
