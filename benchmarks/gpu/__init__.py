"""The measuring stages of benchmarks/gpu.sh. Times are the clock's, so the machine must be otherwise idle."""
