OPENQASM 3.0;
include "stdgates.inc";

gate u(p0, p1, p2) q0 {
  p(p2) q0;
  ry(p0) q0;
  p(p1) q0;
}
gate rzz(p0) q0, q1 {
  cx q0, q1;
  rz(p0) q1;
  cx q0, q1;
}
gate ecr q0, q1 {
  s q0;
  rx(pi / 2) q1;
  cx q0, q1;
  x q0;
}
gate rxx(p0) q0, q1 {
  h q0;
  h q1;
  cx q0, q1;
  rz(p0) q1;
  cx q0, q1;
  h q0;
  h q1;
}
gate ryy(p0) q0, q1 {
  rx(pi / 2) q0;
  rx(pi / 2) q1;
  cx q0, q1;
  rz(p0) q1;
  cx q0, q1;
  rx(-pi / 2) q0;
  rx(-pi / 2) q1;
}
gate fsim(p0, p1) q0, q1 {
  rxx(p0) q0, q1;
  ryy(p0) q0, q1;
  cp(-p1) q0, q1;
}
gate rxyz(p0) q0, q1, q2 {
  h q0;
  rx(pi / 2) q1;
  cx q0, q1;
  cx q1, q2;
  rz(p0) q2;
  cx q1, q2;
  cx q0, q1;
  h q0;
  rx(-pi / 2) q1;
}
gate matrix0 q0 {
  rz(-0.7853981633974483) q0;
  ry(3.141592653589793) q0;
  rz(0.7853981633974483) q0;
  gphase(-0.7853981633974483);
}

qubit[3] q;

ctrl @ u(0.1, 0.2, 0.3) q[2], q[0];
rzz(0.4) q[0], q[1];
ecr q[1], q[2];
fsim(0.5, 0.6) q[2], q[0];
rxyz(0.7) q[0], q[1], q[2];
matrix0 q[1];
