package informer

import "github.com/setpoint/setpoint/internal/trace"

// Attached is for trace.Attached.
func (s changesSource) Attached() *trace.Locals { return &s.informer.attached }
