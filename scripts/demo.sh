#!/bin/sh
# Trains t5-small briefly on the sample rows, and prints its scores before and after.
set -e
. "$(dirname "$0")/environment.sh"
install_t0x
t0x train --gin_file=experiments/demo.gin --gin.MODEL_DIR="'runs/demo'" "$@"
echo "The rows in examples/sample are made up: these figures show that t0x runs, and are not results."
echo "COPA and RTE are marked as trained on because they were in t5-small's own pretraining."
