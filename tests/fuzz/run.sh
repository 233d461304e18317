#!/bin/bash
# tests/fuzz/run.sh [TARGET]... [-FLAG=VALUE]...: builds the fuzzer in build-fuzz/ with clang, and
# runs each target, or all, for five minutes. The flags are libFuzzer's.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)

targets=()
flags=()
for word; do
    if [[ $word == -* ]]; then flags+=("$word"); else targets+=("$word"); fi
done

mkdir -p "$root/build-fuzz" && cd "$root/build-fuzz"
[ -e ../configure ] || (cd .. && autoreconf -i)
[ -e Makefile ] || ../configure -q --disable-shared CC="${CC:-clang}" CFLAGS="-O1 -g \
    -fno-omit-frame-pointer -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all"
make -s -j"$(nproc)" tests/fuzz/fuzzer
(cd ../tests && PATH=/usr/bin:$PATH PYTHONPATH=helpers \
    "${PYTHON:-python3}" -B -m fuzz.seeds ../build-fuzz/corpus)
[ ${#targets[@]} -gt 0 ] || mapfile -t targets < <(ls corpus)

export UBSAN_OPTIONS=print_stacktrace=1
export LSAN_OPTIONS=suppressions=$root/.ci/leaks.supp:print_suppressions=0
status=0
for target in "${targets[@]}"; do
    mkdir -p "findings/$target"
    TRACEDEC_FUZZ=$target tests/fuzz/fuzzer -max_total_time=300 -max_len=65536 -timeout=10 -entropic=0 \
        -rss_limit_mb=2048 -malloc_limit_mb=512 -print_final_stats=1 \
        -artifact_prefix="$PWD/findings/$target/" "${flags[@]}" "corpus/$target" || status=1
done
exit $status
