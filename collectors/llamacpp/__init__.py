"""llama.cpp's server, watched from outside through uprobes. No code enters it."""

ENGINE = "llamacpp"
