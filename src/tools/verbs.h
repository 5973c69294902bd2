// The verbs of the `eyrie` command. Each is the file of its name.
#ifndef EY_TOOLS_VERBS_H
#define EY_TOOLS_VERBS_H

#include "tools/cli.h"

#define EY_VERBS(X) X(compile, "Compile an ONNX or MLIR model into a module file")

#define EY_DECLARE_VERB(name, summary) void ey_verb_##name(ey_cli_t *cli);
EY_VERBS(EY_DECLARE_VERB)

#endif  // EY_TOOLS_VERBS_H
