site_name: ngraph_ir
site_description: A tensor compiler whose IR has named axes
# The built pages also work when they are opened as files.
use_directory_urls: false

theme:
  name: readthedocs
  navigation_depth: 2

markdown_extensions:
  - toc: {permalink: true}

validation:
  anchors: warn
  unrecognized_links: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: null
            line_length: 88
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_source: false
            filters: ["!^_", "^__call__$"]

nav:
  - index.md
  - Start:
      - tutorial.md
      - coming-from.md
      - glossary.md
      - limits.md
  - The language:
      - axes.md
      - ops.md
      - indexing.md
      - computed-lengths.md
      - convolution.md
      - fft.md
      - losses.md
      - random.md
      - state.md
      - derivatives.md
      - loops.md
      - callbacks.md
      - functional.md
      - transformations.md
      - linalg.md
      - shaped.md
      - sparse.md
  - Models:
      - layers.md
      - training.md
      - batches.md
      - saving.md
      - export-onnx.md
      - export-native.md
      - attention.md
      - narrow-weights.md
      - llama.md
  - Importing:
      - importers.md
      - onnx.md
      - onnx-runtime-ops.md
      - tensorflow.md
      - caffe2.md
      - imported-ops.md
      - command-line.md
  - Running:
      - running.md
      - serving.md
      - debugging.md
      - performance.md
      - benchmarks.md
      - profiling.md
      - accuracy.md
      - devices.md
      - mpi.md
      - gpu.md
  - Extending:
      - writing-a-transformer.md
      - architecture.md
  - API reference:
      - api/ng.md
      - api/fft.md
      - api/nn.md
      - api/linalg.md
      - api/shaped.md
      - api/transformers.md
      - api/importers.md
      - api/testing.md
