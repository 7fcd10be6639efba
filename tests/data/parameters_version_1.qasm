OPENQASM 3.0;
include "stdgates.inc";

@qcompile.parameter {"version": 1, "name": "theta", "shape": [2, 1]}
input float[64] theta_0_0;
input float[64] theta_1_0;
@qcompile.parameter {"version": 1, "name": "t", "shape": []}
input float[64] t_;
qubit[2] q;

ry(theta_0_0) q[0];
crx(theta_1_0 * t_) q[0], q[1];
