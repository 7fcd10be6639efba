OPENQASM 3.0;
include "stdgates.inc";

gate invert_outcome q0 {
  x q0;
}

qubit[2] q;
bit[3] c;

ry(0.8) q[0];
ry(0.6) q[1];
c[0] = measure q[0];
if (!c[0]) {
  gphase(0.0);
  invert_outcome q[1];
  c[1] = measure q[1];
  invert_outcome q[1];
}
invert_outcome q[0];
c[2] = measure q[0];
invert_outcome q[0];
