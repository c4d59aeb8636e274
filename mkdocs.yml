site_name: jaxnative
site_description: PyTorch's operators, models and training recipes as pure, jitted JAX functions.
site_dir: out/site
theme: readthedocs
hooks: [tools/site.py]
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
nav:
  - Home: index.md
  - Models: [models.md, control.md, generation.md, architectures.md]
  - Operators: [porting.md, differences.md, numerics.md, tensors.md, bindings.md]
  - Training: [optimizers.md, checkpoints.md]
  - Devices and speed: [devices.md, performance.md, results/models.md, results/operators.md, results/scales.md, results/sweep.md]
  - Reference: [reference.md]
  - Project: [CHANGELOG.md, CONTRIBUTING.md, architecture.md]
