"""Landing RAW to tenant RAW, which is called promotion: each message's outcome, and each row's tenant."""
