package wire

// The budget's measures, for tests.
const (
	BudgetBytes = budgetBytes
	MaxWait     = maxWait
)

// BudgetUsed returns what the reviews under way hold.
func BudgetUsed() int64 {
	processBudget.mu.Lock()
	defer processBudget.mu.Unlock()
	return processBudget.used
}
