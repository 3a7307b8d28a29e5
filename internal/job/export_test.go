package job

// SparePorts lets a test take a port that a job would.
var SparePorts = sparePorts
