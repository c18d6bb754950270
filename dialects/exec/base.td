#ifndef MESHWRIGHT_EXEC_BASE_TD
#define MESHWRIGHT_EXEC_BASE_TD

include "dialects/dist/attrs.td"

def Exec_Dialect : Dialect {
  let name = "exec";
  let cppNamespace = "::meshwright::exec";
  let summary = "What ranks run";
  let description = [{
    Types are local. Tasks start out as nn ops and collectives, and end as kernel launches, library
    calls and collectives whose results have `exec.offsets` in the rank's arena. Values stay
    immutable throughout: updates in place are only a matter of offsets. The dialect is the
    compiler's own, and may change in any version.
  }];
  let dependentDialects = ["::meshwright::dist::DistDialect"];
}

class Exec_Op<string mnemonic, list<Trait> traits = []> : Op<Exec_Dialect, mnemonic, traits> {
  let hasVerifier = 1;
}

#endif
