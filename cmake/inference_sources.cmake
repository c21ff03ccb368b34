# Takes from a list of the library's sources those that running a model file never needs.
macro(keep_inference_sources list)
  list(FILTER ${list} EXCLUDE REGEX
       "/src/((codegen/)?cuda/|distributed/|prune/|optim/|quantize/|formats/(paddle/|onnx/)?export/|formats/onnx/slim/|(ops|backends/cpu)/optimizer\\.cc$)")
  # No model file's operator needs the matrix decompositions.
  list(FILTER ${list} EXCLUDE REGEX
       "/(decompositions|numerics/eigen_(elimination|general|hermitian|qr|svd_[a-z]+))\\.cc$")
  # No model file reaches these, but they register themselves, so the linker would keep them.
  list(FILTER ${list} EXCLUDE REGEX
       "/src/(formats/parity|ops/(adaptive_updates|collectives)|(ops|backends/cpu(/random)?)/(alignment|variates|yolo_loss))\\.cc$")
endmacro()
