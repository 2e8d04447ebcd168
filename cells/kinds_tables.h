/* Written by scripts/write_tables.py from ln_layers/_spec/tables.py. */
// clang-format off
inline constexpr Kind kKinds[] = {
    {"lstm", Family::kLstm, Placement::kProducts, 4, 2, 5, {"input_gamma", "recurrent_gamma", "bias", "state_gamma", "state_beta"}, {nullptr, "BY", "BH", "G", "G", "G", "H", "H", "BSG", "G", "BG", "YG", "HY", "BSY", "BY", "BS", "BS", "BsY", "BY", "BH", "BSG", "BSY", "BSH", "BsY", "BY", "BH", "BY", "BH", "G", "G", "G", "H", "H", "BSG", "BSG", "BSY", "BSH", "BSY", "", "BSF", "FG", "BLW", "BSF", "FG", "YG", "HY", "G", "F", "NfX4", "G", "NyX4", "G", "MhX4", "Y"}},
    {"gru", Family::kGru, Placement::kProducts, 3, 1, 3, {"input_gamma", "recurrent_gamma", "bias"}, {nullptr, "BY", nullptr, "G", "G", "2G", nullptr, nullptr, "BSG", "G", "BG", "YG", "HY", "BSY", "BY", "BS", "BS", "BsY", "BY", nullptr, "BSG", "BSY", nullptr, "BsY", "BY", nullptr, "BY", nullptr, "G", "G", "2G", nullptr, nullptr, "BSG", "BSG", "BSY", "BSH", "BSY", "", "BSF", "FG", "BLW", "BSF", "FG", "YG", "HY", "G", "F", "NfX4", "G", "NyX4", "G", "MhX4", "Y"}},
    {"lstm_sum", Family::kLstm, Placement::kSum, 4, 2, 4, {"gate_gamma", "bias", "state_gamma", "state_beta"}, {nullptr, "BY", "BH", "G", "G", "H", "H", nullptr, "BSG", "G", "BG", "YG", "HY", "BSY", "BY", "BS", "BS", "BsY", "BY", "BH", "BSG", "BSY", "BSH", "BsY", "BY", "BH", "BY", "BH", "G", "G", "H", "H", nullptr, "BSG", "BSG", "BSY", "BSH", "BSY", "", "BSF", "FG", "BLW", "BSF", "FG", "YG", "HY", "G", "F", "NfX4", "G", "NyX4", "G", "MhX4", "Y"}},
    {"lstm_gates", Family::kLstm, Placement::kGates, 4, 2, 4, {"gate_gamma", "bias", "state_gamma", "state_beta"}, {nullptr, "BY", "BH", "G", "G", "H", "H", nullptr, "BSG", "G", "BG", "YG", "HY", "BSY", "BY", "BS", "BS", "BsY", "BY", "BH", "BSG", "BSY", "BSH", "BsY", "BY", "BH", "BY", "BH", "G", "G", "H", "H", nullptr, "BSG", "BSG", "BSY", "BSH", "BSY", "", "BSF", "FG", "BLW", "BSF", "FG", "YG", "HY", "G", "F", "NfX4", "G", "NyX4", "G", "MhX4", "Y"}},
    {"gru_sum", Family::kGru, Placement::kSum, 3, 1, 2, {"gate_gamma", "bias"}, {nullptr, "BY", nullptr, "G", "G", nullptr, nullptr, nullptr, "BSG", "G", "BG", "YG", "HY", "BSY", "BY", "BS", "BS", "BsY", "BY", nullptr, "BSG", "BSY", nullptr, "BsY", "BY", nullptr, "BY", nullptr, "G", "G", nullptr, nullptr, nullptr, "BSG", "BSG", "BSY", "BSH", "BSY", "", "BSF", "FG", "BLW", "BSF", "FG", "YG", "HY", "G", "F", "NfX4", "G", "NyX4", "G", "MhX4", "Y"}},
};
inline constexpr SlotInfo kSlots[] = {
    {},
    {"states", 0, 'T', 0}, {"states", 1, 'C', 0},
    {"params", 0, 'P', 0}, {"params", 1, 'P', 0}, {"params", 2, 'P', 0}, {"params", 3, 'P', 0}, {"params", 4, 'P', 0},
    {"xw", 0, 'T', 0},
    {"input_offset", 0, 'P', 0},
    {"hu", 0, 'T', 0},
    {"recurrent_kernel", 0, 'T', 0},
    {"projection_kernel", 0, 'T', 0},
    {"zoneout", 0, 'T', 0},
    {"dropout", 0, 'T', 0},
    {"mask", 0, 'f', 0},
    {"reset", 0, 'f', 0},
    {"y", 0, 'T', 0},
    {"new_states", 0, 'T', 0}, {"new_states", 1, 'C', 0},
    {"saved_products", 0, 'T', 0},
    {"saved_states", 0, 'T', 0}, {"saved_states", 1, 'C', 0},
    {"dy", 0, 'T', 0},
    {"dnew_states", 0, 'T', 0}, {"dnew_states", 1, 'C', 0},
    {"dstates", 0, 'T', 0}, {"dstates", 1, 'C', 0},
    {"dparams", 0, 'P', 0}, {"dparams", 1, 'P', 0}, {"dparams", 2, 'P', 0}, {"dparams", 3, 'P', 0}, {"dparams", 4, 'P', 0},
    {"dxw", 0, 'T', 8},
    {"dhu", 0, 'T', 20},
    {"h_in", 0, 'T', 21},
    {"projection_in", 0, 'T', 0},
    {"dprojected", 0, 'T', 0},
    {"carry", 0, 'P', 0},
    {"x", 0, 'T', 0},
    {"kernel", 0, 'T', 0},
    {"saved", 0, 'T', 0},
    {"dx", 0, 'T', 0},
    {"dkernel", 0, 'T', 0},
    {"drecurrent_kernel", 0, 'T', 0},
    {"dprojection_kernel", 0, 'T', 0},
    {"dinput_offset", 0, 'P', 0},
    {"feature_scales", 0, 'P', 0},
    {"kernel_codes", 0, 'i', 0},
    {"kernel_scales", 0, 'P', 0},
    {"recurrent_codes", 0, 'i', 0},
    {"recurrent_scales", 0, 'P', 0},
    {"projection_codes", 0, 'i', 0},
    {"projection_scales", 0, 'P', 0},
};
inline constexpr Call kStepForwardCall = {false, {{1, false}, {2, false}, {3, false}, {4, false}, {5, false}, {6, false}, {7, false}, {13, false}, {8, false}, {10, false}, {9, true}, {38, true}}, {{18, false}, {19, false}}};
inline constexpr Call kStepBackwardCall = {false, {{1, false}, {2, false}, {3, false}, {4, false}, {5, false}, {6, false}, {7, false}, {13, false}, {8, false}, {10, false}, {24, false}, {25, false}, {9, true}, {38, true}}, {{26, false}, {27, false}, {28, false}, {29, false}, {30, false}, {31, false}, {32, false}, {33, false}, {34, false}}};
inline constexpr Call kSequenceForwardCall = {true, {{1, false}, {2, false}, {3, false}, {4, false}, {5, false}, {6, false}, {7, false}, {13, false}, {8, false}, {11, false}, {14, true}, {15, true}, {16, true}, {9, true}, {12, false}, {38, true}}, {{17, false}, {18, false}, {19, false}, {20, true}, {21, true}, {22, true}}};
inline constexpr Call kSequenceBackwardCall = {true, {{1, false}, {2, false}, {3, false}, {4, false}, {5, false}, {6, false}, {7, false}, {13, false}, {8, false}, {11, false}, {14, true}, {15, true}, {23, false}, {24, false}, {25, false}, {20, false}, {21, false}, {22, false}, {16, true}, {9, true}, {12, false}, {38, true}}, {{26, false}, {27, false}, {28, false}, {29, false}, {30, false}, {31, false}, {32, false}, {33, false}, {34, false}, {35, false}, {36, false}, {37, false}}};
inline constexpr Call kLayerForwardCall = {true, {{1, false}, {2, false}, {3, false}, {4, false}, {5, false}, {6, false}, {7, false}, {13, false}, {39, false}, {40, false}, {11, false}, {14, true}, {15, true}, {16, true}, {9, true}, {12, false}, {38, true}}, {{17, false}, {18, false}, {19, false}, {41, true}}};
inline constexpr Call kLayerBackwardCall = {true, {{1, false}, {2, false}, {3, false}, {4, false}, {5, false}, {6, false}, {7, false}, {13, false}, {39, false}, {40, false}, {11, false}, {14, true}, {15, true}, {16, true}, {9, true}, {12, false}, {38, true}, {23, false}, {24, false}, {25, false}, {41, false}}, {{26, false}, {27, false}, {28, false}, {29, false}, {30, false}, {31, false}, {32, false}, {42, true}, {43, true}, {44, true}, {45, false}, {46, true}}};
inline constexpr Call kInt8ForwardCall = {true, {{1, false}, {2, false}, {3, false}, {4, false}, {5, false}, {6, false}, {7, false}, {13, false}, {39, false}, {40, true}, {47, true}, {48, true}, {49, true}, {50, false}, {51, false}, {52, false}, {53, false}, {14, true}, {15, true}, {16, true}, {9, true}, {38, true}}, {{17, false}, {18, false}, {19, false}}};
#define LN_CELL_OPTIONS(X) X(kind), X(dtype), X(normalize_input), X(normalize_carry), X(zoneout), X(allow_tf32), X(batch), X(units), X(epsilon), X(cell_clip), X(steps), X(projection), X(time_major), X(reverse), X(zero_masked_output), X(return_sequences), X(max_gradient_growth), X(recurrence), X(features), X(compact), X(wide_state)
