// Kernels arrive with their common values shared and their addresses hoisted, so these passes of
// gcc take a third of its time to find nothing. This comes last, since gcc reads it again for each
// function that follows it.
#if !defined(__clang__)
// Before version 12, gcc forgets its command line at such a pragma.
#pragma GCC optimize("wrapv", "fp-contract=off", "no-math-errno", "no-stack-protector")
#pragma GCC optimize("no-tree-vectorize", "no-unroll-loops", "no-tree-ter")
#pragma GCC optimize("no-tree-loop-distribute-patterns")  // or loops become calls of memset
#pragma GCC optimize("no-tree-pre", "no-code-hoisting", "no-tree-vrp", "no-tree-bit-ccp")
#pragma GCC optimize("no-thread-jumps", "no-tree-dominator-opts", "no-tree-sink", "no-tree-slsr")
#pragma GCC optimize("no-tree-pta", "no-tree-dse", "no-dse", "no-tree-reassoc", "no-ipa-pure-const")
#pragma GCC optimize("no-gcse", "no-tree-copy-prop", "no-tree-scev-cprop", "no-move-loop-stores")
#pragma GCC optimize("no-crossjumping", "no-tree-tail-merge", "no-store-merging", "no-peephole2")
#pragma GCC optimize("no-ipa-icf", "no-ipa-modref", "no-ipa-ra", "no-ipa-cp", "no-ipa-sra")
#pragma GCC optimize("no-ipa-bit-cp", "no-ipa-vrp", "no-partial-inlining", "no-optimize-strlen")
#pragma GCC optimize("no-isolate-erroneous-paths-dereference", "no-compare-elim", "no-shrink-wrap")
#if defined(__x86_64__)  // whose processors reorder instructions themselves
#pragma GCC optimize("no-schedule-insns2")
// Marks a kernel whose time goes in sums of vector products. Their loops come with their pointers
// stepped, so these passes, which take a quarter of the time that is left, gain them nothing.
#define EY_ALREADY_OPTIMISED __attribute__((optimize("no-tree-loop-optimize", "no-tree-fre")))
#endif
#endif
#if !defined(EY_ALREADY_OPTIMISED)
#define EY_ALREADY_OPTIMISED
#endif
