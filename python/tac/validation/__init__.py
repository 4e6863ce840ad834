"""Translation validation: running the output on the CPU, in f32 and in simulated fp16, before it is written."""
