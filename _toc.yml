format: jb-book
root: book/index
parts:
  - caption: Start here
    chapters:
      - file: book/gallery
      - file: book/playground
      - file: book/algorithms
      - file: book/installation
      - file: book/citing
  - caption: The course
    chapters:
      - file: book/course
      - file: notebooks/course/step_size
      - file: notebooks/course/noise
      - file: notebooks/course/convergence
      - file: notebooks/course/momentum
      - file: notebooks/course/acceleration
      - file: notebooks/course/adaptivity
      - file: notebooks/course/weight_decay
      - file: notebooks/course/schedules
      - file: notebooks/course/variance_reduction
      - file: notebooks/course/curvature
      - file: notebooks/course/natural_gradient
      - file: notebooks/course/norms
      - file: notebooks/course/constraints
      - file: notebooks/course/precision
      - file: notebooks/course/scaling
      - file: notebooks/course/your_own
  - caption: In practice
    chapters:
      - file: notebooks/course/train_your_model
      - file: notebooks/course/comparison
      - file: notebooks/course/choosing
      - file: notebooks/course/diverged
  - caption: Algorithms
    chapters:
      - glob: notebooks/algorithms/* # book/sidebar.py groups them by family
  - caption: Frameworks
    chapters:
      - file: notebooks/frameworks/porting
      - file: notebooks/frameworks/adam_epsilon
      - file: notebooks/frameworks/storm_in_caffe2
      - file: notebooks/frameworks/sparse_updates
      - file: notebooks/frameworks/saving
      - file: notebooks/frameworks/testing
      - file: notebooks/frameworks/errata
  - caption: Landscapes
    chapters:
      - file: notebooks/landscapes/normalisation
      - file: notebooks/landscapes/skip_connections
      - file: notebooks/landscapes/paths
      - file: notebooks/landscapes/connectivity
      - file: notebooks/landscapes/sharpness
      - file: notebooks/landscapes/your_model
  - caption: Manual
    chapters:
      - file: docs/training
      - file: docs/dialects
      - file: docs/tools
      - file: docs/rules
      - file: docs/export
      - file: docs/bounds
      - file: docs/benchmarking
      - file: docs/landscapes
      - file: docs/study
      - file: docs/sweeps
      - file: docs/live
      - file: docs/gallery
      - file: docs/benchmarks
      - file: docs/architecture
      - file: docs/adding
      - file: docs/contributing
  - caption: Reference
    chapters:
      - file: book/notation
      - file: book/glossary
      - file: book/verification
      - file: book/api
