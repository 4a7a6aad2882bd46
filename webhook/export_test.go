package webhook

// LoadCRD is loadCRD, for tests.
var LoadCRD = loadCRD
